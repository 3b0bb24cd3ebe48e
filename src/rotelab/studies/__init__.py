"""Studies of other definitions of memorisation, each a function `study` of a run, which `rotelab study` calls."""
