"""A Lightning training that calls `validate()` before `fit()`, with accumulation, clipping and checkpoints."""

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader
from transformers import LlamaConfig, LlamaForCausalLM


class LanguageModel(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        sizes = {"vocab_size": 128, "hidden_size": 32, "intermediate_size": 64}
        self.model = LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=2, num_attention_heads=4, use_cache=False))

    def training_step(self, batch, batch_index):
        return self.model(batch, labels=batch).loss

    def validation_step(self, batch, batch_index):
        self.log("validation_loss", self.model(batch, labels=batch).loss)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-3)


lightning.seed_everything(0)
model, tokens = LanguageModel(), torch.randint(0, 128, (16, 16))
trainer = lightning.Trainer(
    max_steps=4,
    accumulate_grad_batches=2,
    gradient_clip_val=1.0,
    precision="bf16-mixed",
    accelerator="cpu",
    enable_progress_bar=False,
    callbacks=[ModelCheckpoint("checkpoints", save_last=True, save_on_exception=True, enable_version_counter=False)],
)
validation_loader = DataLoader(tokens[:4], batch_size=2)
trainer.validate(model, validation_loader)
trainer.fit(model, DataLoader(tokens, batch_size=2), validation_loader)
