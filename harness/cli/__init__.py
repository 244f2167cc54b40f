"""Arguments in, exit status out. A command loads only when it runs, so `--help` is quick."""
