"""Jobs of the packages for text and language models."""

import re

import numpy as np
import torch
from common import TEXTS, bert, close, gpt, learns


def transformers():
    model, tokenizer = gpt()
    ids = tokenizer(TEXTS[0], return_tensors="pt").input_ids
    learns(model, lambda: model(ids, labels=ids).loss)
    model.save_pretrained("model")
    made = type(model).from_pretrained("model").generate(ids, max_new_tokens=4, do_sample=False)
    close(made[0, ids.shape[1] :], model(made).logits[0, ids.shape[1] - 1 : -1].argmax(-1))


def trl():
    from datasets import Dataset
    from trl import SFTConfig, SFTTrainer

    model, tokenizer = gpt()
    ids = tokenizer(TEXTS[0], return_tensors="pt").input_ids
    before = model(ids, labels=ids).loss
    config = SFTConfig("out", max_steps=4, learning_rate=0.01, use_cpu=True, bf16=False, report_to=[])
    SFTTrainer(
        model, config, train_dataset=Dataset.from_dict({"text": TEXTS}), processing_class=tokenizer
    ).train()
    assert model.eval()(ids, labels=ids).loss < before


def _generated(model, tokenizer, **options):
    made = model.generate(tokenizer("a", return_tensors="pt").input_ids, max_new_tokens=6, **options)
    return tokenizer.decode(made[0, 1:], skip_special_tokens=True)


def xgrammar():
    import xgrammar
    from xgrammar.contrib.hf import LogitsProcessor

    model, tokenizer = gpt()
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo.from_huggingface(tokenizer))
    processor = LogitsProcessor(compiler.compile_regex("[0-9]{3}"))
    assert re.fullmatch("[0-9]{3}", _generated(model, tokenizer, logits_processor=[processor]))


def lm_format_enforcer():
    from lmformatenforcer import RegexParser
    from lmformatenforcer.integrations.transformers import (
        build_transformers_prefix_allowed_tokens_fn as build,
    )

    model, tokenizer = gpt()
    allowed = build(tokenizer, RegexParser("[0-9]{3}"))
    assert re.fullmatch("[0-9]{3}", _generated(model, tokenizer, prefix_allowed_tokens_fn=allowed))


def outlines():
    import outlines

    text = outlines.from_transformers(*gpt())("a", outlines.types.Regex("[0-9]{3}"), max_new_tokens=6)
    assert re.fullmatch("[0-9]{3}", text), text


def llguidance():
    from llguidance import LLMatcher, hf
    from llguidance.torch import allocate_token_bitmask, apply_token_bitmask_inplace, fill_next_token_bitmask

    tokenizer = gpt()[1]
    mask, logits = allocate_token_bitmask(1, len(tokenizer)), torch.randn(1, len(tokenizer))
    fill_next_token_bitmask(
        LLMatcher(hf.from_tokenizer(tokenizer), LLMatcher.grammar_from_regex("[0-9]")), mask
    )
    apply_token_bitmask_inplace(logits, mask)
    assert tokenizer.decode(logits[0].isfinite().nonzero()[:, 0]) == "0123456789"


def lm_eval():
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    model, tokenizer = gpt()
    ((score, _),) = HFLM(model, tokenizer=tokenizer).loglikelihood(
        [Instance("loglikelihood", {}, ("a", "bc"), 0)]
    )
    ids = tokenizer("abc", return_tensors="pt").input_ids
    close(score, -2 * model(ids, labels=ids).loss)


def ctranslate2():
    import ctranslate2

    model, tokenizer = gpt()
    model.save_pretrained("model")
    tokenizer.save_pretrained("model")
    converted = ctranslate2.converters.TransformersConverter("model").convert("converted")
    logits = np.array(ctranslate2.Generator(converted).forward_batch([[5, 6, 7]]))
    close(logits, model(torch.tensor([[5, 6, 7]])).logits, 1e-3)


def bert_score():
    from bert_score import score

    f1 = score(TEXTS, [TEXTS[0]] * 2, model_type=bert(), num_layers=2)[2]
    close(f1[0], 1)
    assert f1[1] < 0.99


def sentence_transformers():
    from sentence_transformers import SentenceTransformer, util
    from transformers import pipeline

    vectors = SentenceTransformer(folder := bert(), device="cpu").encode(TEXTS, convert_to_tensor=True)
    close(vectors[1], np.mean(pipeline("feature-extraction", folder)(TEXTS[1])[0], 0))
    assert util.semantic_search(vectors[1], vectors)[0][0]["corpus_id"] == 1


def spacy_transformers():
    import spacy
    from transformers import pipeline

    nlp = spacy.blank("en")
    nlp.add_pipe("transformer", config={"model": {"name": (folder := bert())}})
    nlp.initialize()
    close(nlp(TEXTS[0])._.trf_data.tensors[0], pipeline("feature-extraction", folder)(TEXTS[0]))


def flair():
    from flair.data import Dictionary, Sentence
    from flair.embeddings import OneHotEmbeddings
    from flair.models import SequenceTagger

    sentence, words, tags = Sentence(TEXTS[0]), Dictionary(), Dictionary(add_unk=False)
    for token in sentence:
        words.add_item(token.text)
        tags.add_item(tag := "long" if len(token.text) > 5 else "short")
        token.add_label("size", tag)
    tagger = SequenceTagger(OneHotEmbeddings(words, embedding_length=8), tags, "size", hidden_size=8).eval()
    learns(tagger, lambda: (sentence.clear_embeddings(), tagger.forward_loss([sentence])[0])[1], 25, 0.05)
    tagger.predict(sentence, label_name="guess")
    assert [label.value for label in sentence.get_labels("guess")] == ["short", "long", "long", "short"]


def gliner():
    from gliner import GLiNER

    model = GLiNER.from_config(
        {"model_name": bert(), "hidden_size": 16, "max_width": 2, "span_mode": "markerV0"}
    )
    found = model.eval().predict_entities(TEXTS[0], ["channel"], threshold=0.0)
    assert found and all(TEXTS[0][e["start"] : e["end"]] == e["text"] and 0 < e["score"] < 1 for e in found)


def stanza():
    from stanza.models.common.crf import CRFLoss
    from stanza.models.common.hlstm import HighwayLSTM

    lstm, crf = HighwayLSTM(4, 3, 2, batch_first=True, bidirectional=True, pad=True), CRFLoss(6)
    x, padding, tags = (
        torch.randn(2, 3, 4),
        torch.tensor([[0, 0, 0], [0, 0, 1]]).bool(),
        torch.ones(2, 3).long(),
    )
    learns(torch.nn.ModuleList([lstm, crf]), lambda: crf(lstm(x, [3, 2])[0].contiguous(), padding, tags)[0])


def x_transformers():
    from x_transformers import AutoregressiveWrapper, Decoder, TransformerWrapper

    layers = Decoder(dim=32, depth=1, heads=2, rotary_pos_emb=True, attn_flash=True)
    model = AutoregressiveWrapper(TransformerWrapper(num_tokens=9, max_seq_len=16, attn_layers=layers))
    ids = torch.arange(8)[None]
    learns(model, lambda: model(ids), 20, 0.01)
    close(model.generate(ids[:, :4], 3, temperature=0.0), ids[:, 4:7])


def rotary_embedding_torch():
    from rotary_embedding_torch import RotaryEmbedding

    turned = RotaryEmbedding(8).rotate_queries_or_keys(torch.randn(8).expand(1, 1, 4, 8))[0, 0]
    close(turned[0] @ turned[1], turned[2] @ turned[3])
    assert not torch.allclose(turned[0], turned[1])


def torchtext():
    from torchtext.vocab import build_vocab_from_iterator

    assert torch.tensor(build_vocab_from_iterator([["a", "a", "b"]])(["b", "a"])).tolist() == [1, 0]
