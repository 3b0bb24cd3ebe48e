"""Studies of other definitions of memorisation, each run by `rotelab study`."""
