import sys

from dsurv.cli import main

if __name__ == "__main__":
    sys.exit(main())
