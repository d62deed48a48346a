# Families are keyed by config.json's model_type. `real` lists the real weights that have been built
# and checked; every family is also tested as a tiny random-weight model with the real one's traits.
families:
  llama:
    title: Llama, SmolLM2
    exporter: PressModelBuilder
    real: [SmolLM2-135M-Instruct, SmolLM2-360M-Instruct]
  smollm3: {title: SmolLM3, exporter: PressModelBuilder, real: [SmolLM3-3B]}
  qwen2: {title: Qwen2, exporter: PressModelBuilder}
  qwen3: {title: Qwen3, exporter: PressModelBuilder}
  olmo3: {title: Olmo 3, exporter: PressModelBuilder}
  mistral: {title: Mistral, exporter: PressModelBuilder}
  phi3: {title: Phi-3, exporter: PressModelBuilder}
  gemma4: {title: Gemma 4, exporter: PressMobiusBuilder, also: [gemma4_text]}
  whisper: {title: Whisper, exporter: PressModelBuilder, task: speech, real: [whisper-tiny]}

# `selection` is the published choice of which layers int4 raises to 8 bits (microsoft/olive-recipes);
# the default is kld_gradient. Tying and the group size follow each model's config.json.
models:
  - {id: HuggingFaceTB/SmolLM2-135M-Instruct, family: llama}
  - {id: HuggingFaceTB/SmolLM2-360M-Instruct, family: llama}
  - {id: HuggingFaceTB/SmolLM2-1.7B-Instruct, family: llama}
  - {id: HuggingFaceTB/SmolLM3-3B, family: smollm3}
  - {id: Qwen/Qwen3-0.6B, family: qwen3}
  - {id: Qwen/Qwen3-1.7B, family: qwen3}
  - {id: Qwen/Qwen3-4B, family: qwen3}
  - {id: Qwen/Qwen3-8B, family: qwen3}
  - {id: Qwen/Qwen3-14B, family: qwen3, selection: k_quant_mixed}
  - {id: allenai/Olmo-3-7B-Instruct, family: olmo3}
  - {id: mistralai/Mistral-Nemo-Instruct-2407, family: mistral, selection: k_quant_last}
  - {id: microsoft/Phi-3-mini-4k-instruct, family: phi3}
  - {id: google/gemma-4-E2B, family: gemma4}
  - {id: google/gemma-4-E2B-it, family: gemma4, chat_template: true}
  - {id: google/gemma-4-E4B, family: gemma4}
  - {id: google/gemma-4-E4B-it, family: gemma4, chat_template: true}
  - {id: google/gemma-4-26B-A4B, family: gemma4}
  - {id: google/gemma-4-26B-A4B-it, family: gemma4, chat_template: true}
  - {id: google/gemma-4-31B, family: gemma4}
  - {id: google/gemma-4-31B-it, family: gemma4, chat_template: true}
  - {id: openai/whisper-tiny, family: whisper}
  - {id: openai/whisper-tiny.en, family: whisper}
  - {id: openai/whisper-base, family: whisper}
  - {id: openai/whisper-base.en, family: whisper}
  - {id: openai/whisper-small, family: whisper}
  - {id: openai/whisper-small.en, family: whisper}
  - {id: openai/whisper-medium, family: whisper}
  - {id: openai/whisper-medium.en, family: whisper}
  - {id: openai/whisper-large, family: whisper}
  - {id: openai/whisper-large-v2, family: whisper}
  - {id: openai/whisper-large-v3, family: whisper}
  - {id: openai/whisper-large-v3-turbo, family: whisper}
