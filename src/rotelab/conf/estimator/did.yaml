method: did
seed: ${seeds.bootstrap}
