# @package _global_
# Does extraction grow with the logs of size, duplicates and context, beyond a control that never saw the text?
#   rotelab extract experiment=carlini-laws
others: [toy-xs, toy-m]
