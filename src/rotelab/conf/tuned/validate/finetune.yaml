# @package _global_
repeats: 3
