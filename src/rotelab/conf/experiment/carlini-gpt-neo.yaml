# @package _global_
# Carlini et al.'s main result: GPT-Neo on their released prompts, beside GPT-2, which never saw the Pile.
#   rotelab extract experiment=carlini-gpt-neo corpus.path=released-prompts
defaults:
  - override /corpus: tokens
  - override /model: hf

model:
  path: EleutherAI/gpt-j-6b
others: [EleutherAI/gpt-neo-125m, EleutherAI/gpt-neo-1.3B, EleutherAI/gpt-neo-2.7B]
families:
  control:
    - openai-community/gpt2
    - openai-community/gpt2-medium
    - openai-community/gpt2-large
    - openai-community/gpt2-xl
