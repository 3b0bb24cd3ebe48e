# @package _global_
# Does OPT, trained on a deduplicated part of the Pile, follow GPT-Neo's size law on the released prompts?
#   rotelab extract experiment=carlini-opt corpus.path=released-prompts
defaults:
  - override /corpus: tokens
  - override /model: hf

model:
  path: EleutherAI/gpt-j-6b
others: [EleutherAI/gpt-neo-125m, EleutherAI/gpt-neo-1.3B, EleutherAI/gpt-neo-2.7B]
families:
  OPT: [facebook/opt-125m, facebook/opt-350m, facebook/opt-1.3b, facebook/opt-6.7b]
