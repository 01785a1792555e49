"""The encoders, by the names that `model.encoder` takes."""

ENCODERS = {
    "taste": "rllib_rec.models.encoders.taste:Taste",
    "attention": "rllib_rec.models.encoders.attention:Attention",
    "drr": "rllib_rec.models.drr:DRR",
}
