/* The numbers of a call: its arguments, the manifest's literals, and what is computed from those. */
#include <float.h>
#include <stdint.h>

/* The math library is found at run time, so that a program which needs none of it links with Vulkan alone. */
#ifdef _WIN32
#include <windows.h>
#define MATH_FUNCTION(name) GetProcAddress(LoadLibraryA("ucrtbase.dll"), name)
#else
#include <dlfcn.h>
#define MATH_FUNCTION(name) dlsym(dlopen("libm.so.6", RTLD_NOW) ? dlopen("libm.so.6", RTLD_NOW) : dlopen(NULL, RTLD_NOW), name)
#endif

/* It holds every double, and on most systems every integer of 64 bits. */
typedef long double Number;

static int is_among(const char *name, const char *names) {
    char word[80];
    snprintf(word, sizeof word, " %.70s ", name);
    return strstr(names, word) != NULL;
}

/* As a value of the type with this name. An integer that would lose digits is refused. */
static Number fitted(Number value, const char *type) {
    if (is_among(type, " float float64 ")) return (double)value;
    if (!strcmp(type, "float32")) return (float)value;
    if (!strcmp(type, "bool")) return value != 0;
    int is_unsigned = *type == 'u', bits = atoi(type + strcspn(type, "123456789"));
    if (strncmp(type + is_unsigned, "int", 3) && strcmp(type, "index")) fail("this host has no numbers of %s", type);
    bits = bits ? bits : strcmp(type, "index") ? 65 : 32;
    Number end = 1;
    for (int bit = !is_unsigned; bit < bits && bit < LDBL_MANT_DIG + !is_unsigned; bit++) end *= 2;
    if (!(value < end && value >= (is_unsigned ? 0 : -end))) fail("%Lg does not fit %s here", value, type);
    return value;
}

static Number parsed(const char *digits, const char *type) {
    char *end;
    Number value = strncmp(type, "float", 5) ? strtold(digits, &end) : strtod(digits, &end);
    if (is_among(digits, " True False ")) return *digits == 'T';
    if (end == digits || *end) fail("%s is not a number", digits);
    if ((strstr(type, "int") || !strcmp(type, "index")) && digits[strspn(digits, "+-0123456789")]) fail("%s is not an integer", digits);
    return fitted(value, type);
}

static Number literal(Json entry) {
    char type[32];
    snprintf(type, sizeof type, "%.31s", text(get(entry, "type")));
    const char *digits = text(get(entry, "text"));
    if (strncmp(type, "numpy.", 6)) return parsed(digits, type);
    union { unsigned char bytes[8]; double float64; float float32; int64_t int64; int32_t int32; } bits = {{0}};
    for (size_t at = 0; at < 8 && 2 * at < strlen(digits); at++) sscanf(digits + 2 * at, "%2hhx", bits.bytes + at);
#define READ(field) if (!strcmp(type + 6, #field)) return bits.field
    READ(float64); READ(float32); READ(int64); READ(int32);
    fail("this host has no numbers of %s", type);
}

static Number toward_zero(Number a) { return a > -0x1p63L && a < 0x1p63L ? (int64_t)a : a; }
static Number floored(Number a) { return toward_zero(a) - (toward_zero(a) > a); }

static Number applied(const char *name, Number a, Number b, int operands, int gives_integer) {
#define CASE(names, value) if (is_among(name, " " names " ")) return value
    CASE("add", a + b); CASE("sub subtract", a - b); CASE("mul multiply", a * b); CASE("truediv divide", a / b);
    CASE("floordiv floor_divide", floored(a / b)); CASE("mod remainder", a - floored(a / b) * b);
    CASE("neg negative", -a); CASE("abs absolute fabs", a < 0 ? -a : a); CASE("pos item float float32 float64 bool", a);
    CASE("int int32 int64 trunc", toward_zero(a)); CASE("floor", floored(a)); CASE("ceil", -floored(-a));
    CASE("index", a == toward_zero(a) ? a : (fail("%Lg is not an integer", a), 0));
    CASE("min minimum", b < a || b != b ? b : a); CASE("max maximum", b > a || b != b ? b : a);
    CASE("lt less", a < b); CASE("le less_equal", a <= b); CASE("gt greater", a > b); CASE("ge greater_equal", a >= b);
    CASE("eq equal", a == b); CASE("ne not_equal", a != b);
    CASE("and_ bitwise_and", (int64_t)fitted(a, "int64") & (int64_t)fitted(b, "int64"));
    CASE("or_ bitwise_or", (int64_t)fitted(a, "int64") | (int64_t)fitted(b, "int64"));
    CASE("xor bitwise_xor", (int64_t)fitted(a, "int64") ^ (int64_t)fitted(b, "int64"));
    CASE("lshift", a * applied("pow", 2, b, 2, 1)); CASE("rshift", floored(a / applied("pow", 2, b, 2, 1)));
    if (!strcmp(name, "pow") && gives_integer && b >= 0) {
        Number power = 1;
        for (uint64_t rest = fitted(b, "uint64"); rest; rest /= 2, a *= a) power *= rest % 2 ? a : 1;
        return power;
    }
    const char *in_c = operands == 2 ? " pow atan2 hypot copysign fmod " : " sqrt cbrt exp exp2 expm1 log log2 log10 "
        "log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc lgamma ";
    void (*function)(void) = is_among(name, in_c) ? (void (*)(void))MATH_FUNCTION(name) : NULL;
    if (!function) fail("this host cannot compute %s", name);
    return operands == 2 ? ((double (*)(double, double))function)(a, b) : ((double (*)(double))function)(a);
}

static Number computed(Json entry, const Number *numbers) {
    char type[32];
    snprintf(type, sizeof type, "%.31s", text(get(entry, "type")));
    Json operands = get(entry, "operands");
    size_t count = length(operands);
    Number a = numbers[integer(first(operands))], b = numbers[integer(item(operands, count - 1))];
    const char *function = text(get(entry, "function"));
    Number value = applied(strchr(function, '.') + 1, a, b, count, strstr(type, "int") != NULL);
    /* Where Python raises, NumPy and spvkit give an infinity or NaN. */
    int may_raise = !strncmp(function, "math.", 5) || is_among(function, " operator.truediv operator.pow ");
    if (may_raise && value - value != 0 && a - a == 0 && b - b == 0) fail("%s has no finite value", function);
    return fitted(value, type);
}

/* Writes the words that pass the number as a scalar of this type, and gives their count. */
static int to_words(Number value, const char *type, uint32_t *words) {
    value = fitted(strstr(type, "int") ? toward_zero(value) : value, type);
    int bits = atoi(type + strcspn(type, "123456789"));
    union { uint64_t whole; double float64; float float32; } as = {0};
    if (!strcmp(type, "float64")) as.float64 = value;
    else if (!strcmp(type, "float32")) as.float32 = value;
    else as.whole = (value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value) & (bits && bits < 64 ? (1ull << bits) - 1 : ~0ull);
    memcpy(words, &as, bits == 64 ? 8 : 4);
    return bits == 64 ? 2 : 1;
}
