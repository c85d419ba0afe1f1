import sys

from spvkit.cli.main import main

sys.exit(main())
