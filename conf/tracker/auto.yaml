mode: auto
