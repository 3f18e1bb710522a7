"""openai-whisper: a tiny random model detects the language, decodes, and aligns words to the audio."""

import json

import torch
import whisper
from whisper.model import ModelDimensions, Whisper
from whisper.timing import find_alignment
from whisper.tokenizer import get_tokenizer

torch.manual_seed(0)
model = Whisper(ModelDimensions(80, 1500, 64, 2, 2, 51865, 448, 64, 2, 2)).eval()
with torch.no_grad():
    model.decoder.positional_embedding.normal_(0, 0.1)
    model.decoder.token_embedding.weight.mul_(0.1)
audio = torch.sin(torch.arange(48000) * 0.11) * 0.3 + 0.05 * torch.randn(48000)
mel = whisper.log_mel_spectrogram(whisper.pad_or_trim(audio))

_, languages = model.detect_language(mel)
out = [mel.abs().mean().item(), languages["en"]]
for beams in (None, 2):
    result = whisper.decode(
        model, mel, whisper.DecodingOptions(language="en", fp16=False, sample_len=6, beam_size=beams)
    )
    out += [result.avg_logprob, *map(float, result.tokens)]
tokenizer = get_tokenizer(True, language="en")
words = find_alignment(model, tokenizer, tokenizer.encode(" the keeper climbs"), mel, 300)
print(json.dumps(out + [float(word.probability) for word in words]))
