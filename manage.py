#!/usr/bin/env python3
from kandev.cli import main

if __name__ == "__main__":
    main()
