"""Writes tiny_mamba/: a random model as transformers saves it, with what transformers generates.

pip install torch transformers
python tests/examples/record_tiny_mamba.py
"""

import json
from pathlib import Path

import tokenizers
import torch
import transformers

FOLDER = Path(__file__).parent / "tiny_mamba"
PROMPTS = ["a", "the cat sat on the mat", "to be or not to be " * 9]

if __name__ == "__main__":
    symbols = ["<end>", *" abcdefghijklmnopqrstuvwxyz"]
    by_letter = tokenizers.models.BPE({symbol: at for at, symbol in enumerate(symbols)}, [])
    tokenizer = tokenizers.Tokenizer(by_letter)
    tokenizer.decoder = tokenizers.decoders.Fuse()

    torch.manual_seed(0)
    sizes = {"hidden_size": 12, "state_size": 5, "num_hidden_layers": 2, "conv_kernel": 3}
    model = transformers.MambaForCausalLM(transformers.MambaConfig(vocab_size=32, **sizes)).eval()
    with torch.no_grad():
        for weights in model.parameters():
            weights += torch.randn_like(weights) / 2
        # As in published models, the embedding has more rows than there are tokens.
        model.backbone.embeddings.weight[len(symbols) :] = 0
    model.save_pretrained(FOLDER)
    tokenizer.save(str(FOLDER / "tokenizer.json"), pretty=False)

    generated = {}
    for prompt in PROMPTS:
        ids = torch.tensor([tokenizer.encode(prompt).ids])
        all_ids = model.generate(ids, max_new_tokens=60, do_sample=False)
        generated[prompt] = all_ids[0, ids.shape[1] :].tolist()
    (FOLDER / "generated.json").write_text(json.dumps(generated) + "\n")
