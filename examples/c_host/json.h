/* Just enough JSON for a manifest. A value is a pointer to its first character; nothing is allocated. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef const char *Json;

static _Noreturn void fail(const char *format, ...) {
    va_list values;
    va_start(values, format);
    fputs("error: ", stderr);
    vfprintf(stderr, format, values);
    fputc('\n', stderr);
    exit(1);
}

static Json skip_separators(Json at) { return at + strspn(at, " \t\r\n,:"); }

/* The value after this one, or the bracket that closes their container. */
static Json next(Json at) {
    int depth = 0;
    do {
        if (*at == '"') {
            while (*++at && *at != '"') at += at[0] == '\\' && at[1];
        } else if (*at == '{' || *at == '[') {
            depth++;
        } else if (*at == '}' || *at == ']') {
            depth--;
        } else if (*at && !depth) {
            at += strcspn(at + 1, " \t\r\n,]}");
        }
        if (!*at++) fail("the manifest is cut short");
    } while (depth > 0);
    return skip_separators(at);
}

static Json first(Json container) {
    if (*container != '{' && *container != '[') fail("the manifest is damaged");
    return skip_separators(container + 1);
}

#define EACH(item, list) for (Json item = first(list); *item != ']'; item = next(item))

static int is(Json value, const char *text) {
    size_t length = strlen(text);
    return *value == '"' && !strncmp(value + 1, text, length) && value[length + 1] == '"';
}

static Json find(Json object, const char *key) {
    for (Json at = first(object); *at != '}'; at = next(next(at)))
        if (is(at, key)) return next(at);
    return NULL;
}

static Json get(Json object, const char *key) {
    Json value = find(object, key);
    if (!value) fail("the manifest lacks \"%s\"", key);
    return value;
}

static Json item(Json list, long long position) {
    EACH(at, list) if (!position--) return at;
    fail("a position in the manifest is out of range");
}

static size_t length(Json list) {
    size_t count = 0;
    EACH(at, list) count++;
    return count;
}

static long long integer(Json value) { return strtoll(value, NULL, 10); }

/* A string as it is written, escapes and all. It lasts until the next call. */
static const char *text(Json value) {
    static char copy[256];
    snprintf(copy, sizeof copy, "%.*s", *value ? (int)strcspn(value + 1, "\"") : 0, value + !!*value);
    return copy;
}
