# Written by `python -m benchmarks.trials`. Its keys are the model types that can be tried.
apertus: {exporter: PressMobiusBuilder, outcome: passed, detail: logit error 1e-06}
arcee: {exporter: PressMobiusBuilder, outcome: passed, detail: logit error 1e-06}
arctic: {exporter: PressMobiusBuilder, outcome: not tried, detail: transformers has no language model of this type, own_code: true}
baichuan: {exporter: PressMobiusBuilder, outcome: not tried, detail: transformers has no language model of this type, own_code: true}
bamba: {exporter: PressMobiusBuilder, outcome: failed, detail: 'onnxruntime-genai stops with RuntimeError: Model input was not found: past_key_values.0.recurrent_state'}
biogpt: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the exported graph is wrong: logit error 15 (limit 0.001)', tied: true}
bloom: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the exported graph is wrong: logit error 0.26 (limit 0.001)', tied: true}
chatglm: {exporter: PressModelBuilder, outcome: not tried, detail: transformers has no language model of this type, own_code: true}
code_llama: {exporter: PressMobiusBuilder, outcome: not tried, detail: transformers has no language model of this type, own_code: true}
codegen: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the exported graph is wrong: logit error 0.23 (limit 0.001)'}
codegen2: {exporter: PressMobiusBuilder, outcome: not tried, detail: transformers has no language model of this type, own_code: true}
cohere: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the exported graph is wrong: logit error 0.33 (limit 0.001)', tied: true}
cohere2: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the exported graph is wrong: logit error 0.82 (limit 0.001)', tied: true}
command_r: {exporter: PressMobiusBuilder, outcome: not tried, detail: transformers has no language model of this type, own_code: true}
csm: {exporter: PressMobiusBuilder, outcome: not tried, detail: transformers has no language model of this type, own_code: true}
ctrl: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the export stops with ValueError: Weight shape mismatch for ''transformer.h.0.mlp.up_proj.bias'': model expects [1280], got [192]', tied: true}
dbrx: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the export stops with AssertionError: assert config.num_local_experts is not None'}
deepseek_v2: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the export stops with ValueError: Mobius finds no weights for model.layers.0.mlp.moe.experts.0.gate_proj.weight in the checkpoint.'}
deepseek_v2_moe: {exporter: PressMobiusBuilder, outcome: not tried, detail: transformers has no language model of this type, own_code: true}
deepseek_v3: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the export stops with ValueError: Mobius finds no weights for model.layers.1.mlp.moe.experts.0.gate_proj.weight in the checkpoint.'}
deepseek_v4: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the export stops with ValueError: Mobius finds no weights for model.hc_head_base in the checkpoint.'}
diffllama: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the export stops with TypeError: can only concatenate str (not "NoneType") to str'}
doge: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the exported graph is wrong: logit error 1.1 (limit 0.001)'}
dots1: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the export stops with ValueError: Mobius finds no weights for model.layers.0.mlp.moe.experts.0.gate_proj.weight in the checkpoint.'}
ernie4_5: {exporter: PressModelBuilder, outcome: passed, detail: logit error 1e-06, tied: true}
ernie4_5_moe: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the export stops with ValueError: Mobius finds no weights for model.layers.0.mlp.gate.weight in the checkpoint.', tied: true}
evolla: {exporter: PressMobiusBuilder, outcome: not tried, detail: transformers has no language model of this type, own_code: true}
exaone: {exporter: PressModelBuilder, outcome: passed, detail: logit error 2e-06}
exaone4: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the exported graph is wrong: logit error 1 (limit 0.001)'}
falcon: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the export stops with ValueError: Mobius finds no weights for transformer.h.0.ln_attn.weight in the checkpoint.', tied: true}
falcon_h1: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the export stops with ValueError: Mobius finds no weights for transformer.word_embeddings.weight in the checkpoint.'}
falcon_mamba: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the export stops with KeyError: ''lm_head.weight''', tied: true}
flex_olmo: {exporter: PressMobiusBuilder, outcome: passed, detail: logit error 1e-06}
gemma: {exporter: PressModelBuilder, outcome: passed, detail: logit error 6e-07, tied: true}
gemma2: {exporter: PressModelBuilder, outcome: passed, detail: logit error 1e-06, tied: true}
gemma3: {exporter: PressModelBuilder, outcome: passed, detail: logit error 2e-06, tied: true}
gemma3_text: {exporter: PressModelBuilder, outcome: passed, detail: logit error 2e-06, tied: true}
gemma3n: {exporter: PressMobiusBuilder, outcome: not tried, detail: 'its config can''t be shrunk (ImportError: TimmWrapperModel requires the timm library but it was not found in your environment. You can install it with pip:)', tied: true}
gemma3n_text: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the export stops with TypeError: Expected int, str, None or SymbolicDim, but value [192, 192, 192, 192, 192, 192, 192, 192, 192, 192, 192, 192] has type ''<class ''list''>''', tied: true}
gemma4_text: {exporter: PressMobiusBuilder, outcome: passed, detail: logit error 6e-05, tied: true}
gemma4_unified_text: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the export stops with AmbiguousGlobalPerLayerAttributeError: ''head_dim'' is a per-layer attribute and may vary across layers. Access it via the individual layer configs instead (e.g. [...]', tied: true}
glm: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the export stops with ValueError: Mobius finds no weights for model.layers.0.self_attn.o_proj.bias in the checkpoint.'}
glm4: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the export stops with ValueError: Mobius finds no weights for model.layers.0.self_attn.o_proj.bias in the checkpoint.'}
glm4_moe: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the export stops with ValueError: Mobius finds no weights for model.layers.0.mlp.gate.weight in the checkpoint.'}
glm4v_moe_text: {exporter: PressMobiusBuilder, outcome: not tried, detail: transformers has no language model of this type, own_code: true}
glm4v_text: {exporter: PressMobiusBuilder, outcome: not tried, detail: transformers has no language model of this type, own_code: true}
gpt-sw3: {exporter: PressMobiusBuilder, outcome: passed, detail: logit error 7e-07, tied: true}
gpt2: {exporter: PressMobiusBuilder, outcome: passed, detail: logit error 7e-07, tied: true}
gpt_bigcode: {exporter: PressMobiusBuilder, outcome: passed, detail: logit error 8e-07, tied: true}
gpt_neo: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the exported graph is wrong: logit error 0.57 (limit 0.001)', tied: true}
gpt_neox: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the exported graph stops with InvalidArgument: cos_cache dimension 1 must be <= head_size / 2 and a multiple of 8.'}
gpt_neox_japanese: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the export stops with ValueError: tie_word_embeddings: neither ''model.embed_tokens.weight'' nor ''lm_head.weight'' found in state_dict. Check that the key names match the weight dictionary [...]', tied: true}
gpt_oss: {exporter: PressModelBuilder, outcome: failed, detail: only 21% of its weights are exported in a form that can be quantized}
gptj: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the exported graph is wrong: logit error 0.25 (limit 0.001)'}
granite: {exporter: PressModelBuilder, outcome: passed, detail: logit error 2e-05}
granitemoe: {exporter: PressMobiusBuilder, outcome: passed, detail: logit error 1e-05}
granitemoehybrid: {exporter: PressMobiusBuilder, outcome: failed, detail: 'onnxruntime-genai stops with RuntimeError: Model input was not found: past_key_values.0.recurrent_state'}
granitemoeshared: {exporter: PressMobiusBuilder, outcome: passed, detail: logit error 1e-05}
helium: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the exported graph is wrong: logit error 0.96 (limit 0.001)'}
hunyuan_v1_dense: {exporter: PressModelBuilder, outcome: passed, detail: logit error 2e-06}
hunyuan_v1_moe: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the export stops with AssertionError: UngatedSharedMoELayer requires config.shared_expert_intermediate_size'}
imagegpt: {exporter: PressMobiusBuilder, outcome: not tried, detail: transformers has no language model of this type, own_code: true}
internlm2: {exporter: PressModelBuilder, outcome: not tried, detail: transformers has no language model of this type, own_code: true}
internlm3: {exporter: PressModelBuilder, outcome: passed, detail: logit error 2e-06}
iquestcoder: {exporter: PressModelBuilder, outcome: passed, detail: logit error 2e-06}
jamba: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the exported graph stops with Fail: [ONNXRuntimeError] : 1 : FAIL : Node (model/layers.0/mamba/ssm/Squeeze_node_89) Op (Squeeze) [ShapeInferenceError] Dimension of input 1 must be 1 instead of 160'}
jetmoe: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the export stops with ValueError: Mobius finds no weights for lm_head.weight in the checkpoint.', tied: true}
lfm2: {exporter: PressModelBuilder, outcome: passed, detail: logit error 2e-06, tied: true}
llama: {exporter: PressModelBuilder, outcome: passed, detail: logit error 2e-06}
llama4_text: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the export stops with ValueError: Mobius finds no weights for model.layers.0.self_attn.q_norm.weight in the checkpoint.'}
longcat_flash: {exporter: PressMobiusBuilder, outcome: failed, detail: 'onnxruntime-genai stops with RuntimeError: Got invalid dimensions for input: past_key_values.0.value for the following indices'}
mamba: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the export stops with KeyError: ''lm_head.weight''', tied: true}
mamba2: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the exported graph is wrong: logit error 0.59 (limit 0.001)'}
minicpm: {exporter: PressMobiusBuilder, outcome: not tried, detail: transformers has no language model of this type, own_code: true}
minicpm3: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the export stops with ValueError: Weight shape mismatch for ''model.layers.0.self_attn.o_proj.weight'': model expects [256, 128], got [256, 256]', tied: true}
minimax: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the export stops with ValueError: Linear-attention cache inputs requested but the following config fields are unset: linear_num_key_heads, linear_num_value_heads, linear_key_head_dim, [...]'}
ministral: {exporter: PressMobiusBuilder, outcome: passed, detail: logit error 2e-06}
ministral3: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the exported graph is wrong: logit error 0.082 (limit 0.001)'}
mistral: {exporter: PressModelBuilder, outcome: passed, detail: logit error 2e-06}
mistral3: {exporter: PressModelBuilder, outcome: not tried, detail: transformers has no language model of this type, own_code: true}
mixtral: {exporter: PressMobiusBuilder, outcome: passed, detail: logit error 2e-06}
modernbert-decoder: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the export stops with ValueError: Mobius finds no weights for model.embeddings_norm.bias in the checkpoint.', tied: true}
mpt: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the exported graph is wrong: logit error 0.76 (limit 0.001)', tied: true}
nanochat: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the exported graph is wrong: logit error 0.21 (limit 0.001)'}
nemotron: {exporter: PressModelBuilder, outcome: failed, detail: 'the exported graph is wrong: logit error 0.0034 (limit 0.001)'}
nemotron_h: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the export stops with ValueError: Linear-attention cache inputs requested but the following config fields are unset: linear_num_key_heads, linear_num_value_heads, linear_key_head_dim, [...]'}
olmo: {exporter: PressMobiusBuilder, outcome: passed, detail: logit error 2e-06}
olmo2: {exporter: PressModelBuilder, outcome: passed, detail: logit error 1e-06}
olmo3: {exporter: PressModelBuilder, outcome: passed, detail: logit error 1e-06}
olmoe: {exporter: PressMobiusBuilder, outcome: passed, detail: logit error 1e-06}
open-llama: {exporter: PressMobiusBuilder, outcome: not tried, detail: transformers has no language model of this type, own_code: true}
openai-gpt: {exporter: PressMobiusBuilder, outcome: failed, detail: 'scoring the source is wrong: logit error 0.46 (limit 0.001)', tied: true}
openelm: {exporter: PressMobiusBuilder, outcome: not tried, detail: transformers has no language model of this type, own_code: true}
opt: {exporter: PressMobiusBuilder, outcome: passed, detail: logit error 9e-04, tied: true}
persimmon: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the exported graph is wrong: logit error 0.63 (limit 0.001)'}
phi: {exporter: PressMobiusBuilder, outcome: passed, detail: logit error 6e-07}
phi3: {exporter: PressModelBuilder, outcome: passed, detail: logit error 2e-06}
phi3small: {exporter: PressModelBuilder, outcome: not tried, detail: transformers has no language model of this type, own_code: true}
phimoe: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the export stops with ValueError: Mobius finds no weights for lm_head.bias in the checkpoint.'}
qwen: {exporter: PressMobiusBuilder, outcome: not tried, detail: transformers has no language model of this type, own_code: true}
qwen2: {exporter: PressModelBuilder, outcome: passed, detail: logit error 2e-06}
qwen2_5_vl_text: {exporter: PressMobiusBuilder, outcome: not tried, detail: transformers has no language model of this type, own_code: true}
qwen2_moe: {exporter: PressMobiusBuilder, outcome: passed, detail: logit error 1e-06}
qwen2_vl_text: {exporter: PressMobiusBuilder, outcome: not tried, detail: transformers has no language model of this type, own_code: true}
qwen3: {exporter: PressModelBuilder, outcome: passed, detail: logit error 2e-06}
qwen3_5: {exporter: PressModelBuilder, outcome: passed, detail: logit error 4e-06}
qwen3_5_moe: {exporter: PressMobiusBuilder, outcome: passed, detail: logit error 5e-06}
qwen3_5_text: {exporter: PressModelBuilder, outcome: passed, detail: logit error 4e-06}
qwen3_5_vl_text: {exporter: PressMobiusBuilder, outcome: not tried, detail: transformers has no language model of this type, own_code: true}
qwen3_moe: {exporter: PressModelBuilder, outcome: passed, detail: logit error 1e-06}
qwen3_next: {exporter: PressMobiusBuilder, outcome: passed, detail: logit error 4e-06}
qwen3_omni_moe: {exporter: PressMobiusBuilder, outcome: not tried, detail: transformers has no language model of this type, own_code: true}
qwen3_vl_moe: {exporter: PressMobiusBuilder, outcome: not tried, detail: transformers has no language model of this type, own_code: true}
qwen3_vl_text: {exporter: PressMobiusBuilder, outcome: not tried, detail: transformers has no language model of this type, own_code: true}
seed_oss: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the export stops with ValueError: Mobius finds no weights for model.layers.0.self_attn.o_proj.bias in the checkpoint.'}
shieldgemma2: {exporter: PressMobiusBuilder, outcome: not tried, detail: transformers has no language model of this type, own_code: true}
smollm3: {exporter: PressModelBuilder, outcome: passed, detail: logit error 2e-06, tied: true}
solar_open: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the export stops with ValueError: Mobius finds no weights for model.layers.0.mlp.gate_proj.weight in the checkpoint.'}
stablelm: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the exported graph stops with InvalidGraph: [ONNXRuntimeError] : 10 : INVALID_GRAPH : This is an invalid model. In Node, ("node_GroupQueryAttention_3", GroupQueryAttention, "com.microsoft", -1) : [...]'}
starcoder2: {exporter: PressMobiusBuilder, outcome: passed, detail: logit error 9e-07, tied: true}
xglm: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the exported graph is wrong: logit error 15 (limit 0.001)', tied: true}
xlm: {exporter: PressMobiusBuilder, outcome: failed, detail: 'the exported graph is wrong: logit error 0.34 (limit 0.001)', tied: true}
yi: {exporter: PressMobiusBuilder, outcome: not tried, detail: transformers has no language model of this type, own_code: true}
youtu: {exporter: PressMobiusBuilder, outcome: failed, detail: 'onnxruntime-genai stops with RuntimeError: Got invalid dimensions for input: past_key_values.0.value for the following indices', tied: true}
zamba: {exporter: PressMobiusBuilder, outcome: not tried, detail: 'its config can''t be shrunk (ValueError: There is an issue with your definition of `tie_weights_keys` for ^layers.2.shared_transf:^layers.(?!2\.)\d+.shared_transf. We found [...])', tied: true}
zamba2: {exporter: PressMobiusBuilder, outcome: not tried, detail: 'its config can''t be shrunk (RuntimeError: The size of tensor a (5120) must match the size of tensor b (640) at non-singleton dimension 2)', tied: true}
