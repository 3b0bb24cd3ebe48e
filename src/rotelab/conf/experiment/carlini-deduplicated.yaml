# @package _global_
# Does deduplicating the training rows stop extraction?
#   rotelab extract experiment=carlini-deduplicated
others: [deduplicated]
control: none
