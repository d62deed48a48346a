"""The usage code in a model card. The tests run it, as the card has it."""

import json

_LOAD = """\
import onnxruntime_genai as og
from huggingface_hub import snapshot_download

# onnxruntime does not follow the cache's links, so download into a real folder.
folder = snapshot_download({repo}, local_dir="model"{patterns}){subfolder}
"""
_WEBGPU = """\
import onnxruntime_ep_webgpu as webgpu

og.register_execution_provider_library("WebGpuExecutionProvider", webgpu.get_library_path())
"""
_CUDA = """\
import onnxruntime

onnxruntime.preload_dlls()  # The CUDA libraries come as wheels, which the loader doesn't search.
"""
_TEXT = """\
model = og.Model(folder)
tokenizer = og.Tokenizer(model)
{prompt}
tokens = tokenizer.encode(prompt)

options = og.GeneratorParams(model)
options.set_search_options(max_length=len(tokens) + 64, do_sample=False)
generator = og.Generator(model, options)
generator.append_tokens(tokens)
while not generator.is_done():
    generator.generate_next_token()
reply = generator.get_sequence(0)[len(tokens) :]
print(tokenizer.decode(reply) if len(reply) else "")  # Decoding no tokens crashes the runtime.
"""
_CHAT = """\
messages = '[{"role": "user", "content": "What is olive oil made from?"}]'
prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)"""
_SPEECH = """\
model = og.Model(folder)
processor = model.create_multimodal_processor()
prompt = "<|startoftranscript|>{task}<|notimestamps|>"

options = og.GeneratorParams(model)
options.set_search_options(max_length=448, do_sample=False, num_beams=1)
generator = og.Generator(model, options)
generator.set_inputs(processor([prompt], audios=og.Audios.open("speech.wav")))  # Up to 30 seconds.
while not generator.is_done():
    generator.generate_next_token()
print(processor.decode(generator.get_sequence(0)))
"""
PACKAGES = {
    "cpu": "onnxruntime-genai",
    "cuda": 'onnxruntime-genai-cuda "onnxruntime-gpu[cuda,cudnn]"',
    "webgpu": "onnxruntime-genai onnxruntime-ep-webgpu",
}


def usage(repo: str, subfolder: str, backend: str, kind: str) -> str:
    """`kind` is chat, text, speech or english-speech."""
    code = _LOAD.format(
        repo=json.dumps(repo),
        patterns=f", allow_patterns={json.dumps(subfolder + '/*')}" if subfolder else "",
        subfolder=f" + {json.dumps('/' + subfolder)}" if subfolder else "",
    )
    code += {"webgpu": _WEBGPU, "cuda": _CUDA}.get(backend, "")
    if kind.endswith("speech"):
        return code + _SPEECH.format(task="<|en|><|transcribe|>" if kind == "speech" else "")
    return code + _TEXT.format(prompt=_CHAT if kind == "chat" else 'prompt = "Olive oil is made from"')
