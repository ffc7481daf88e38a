"""``python -m dualmdp``."""

from dualmdp.cli.app import main

if __name__ == "__main__":
    main()
