method: efficient
seed: ${seeds.bootstrap}
