method: diff
seed: ${seeds.bootstrap}
