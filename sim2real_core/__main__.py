import sys

from sim2real_core.cli import main

sys.exit(main())
