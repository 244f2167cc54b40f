"""The workloads by name. Listing them imports no PyTorch, which takes many seconds."""

from dataclasses import dataclass

EAGER, GRAPH = "eager", "CUDA graph"
COMPILED_LAYERS, COMPILED_GRAPH = "compiled layers", "compiled, as a graph"


@dataclass(frozen=True)
class Entry:
    builder: str  # a function in workloads.py
    size: int  # its first argument
    mode: str = EAGER
    in_mean: bool = True

    @property
    def is_compiled(self) -> bool:
        return self.mode in (COMPILED_LAYERS, COMPILED_GRAPH)


WORKLOADS = {
    "llama_generate": Entry("llama_generate", 16),
    "llama_prefill_512": Entry("llama_prefill", 512),
    "llama_prefill_8192": Entry("llama_prefill", 8192),
    "llama_lora_512": Entry("llama_lora", 512),
    "llama_lora_4096": Entry("llama_lora", 4096),
    "llama_1b_train": Entry("llama_1b_train", 4),
    "llama_1b_train_compiled": Entry("llama_1b_train_compiled", 4, COMPILED_LAYERS),
    "qwen3_decode": Entry("qwen3_decode", 8, COMPILED_GRAPH),
    "qwen3_moe_generate": Entry("qwen3_moe_generate", 16),
    "qwen3_moe_prefill": Entry("qwen3_moe_prefill", 2048),
    "qwen3_moe_train": Entry("qwen3_moe_train", 4),
    "vit_8": Entry("vit_inference", 8),
    "vit_128": Entry("vit_inference", 128),
    "vit_train": Entry("vit_train", 64),
    # Its gain comes from one unaligned layer, and would swamp the mean.
    "gpt2": Entry("gpt2", 1, GRAPH, in_mean=False),
    "gpt2_padded": Entry("gpt2", 64, GRAPH),
}
