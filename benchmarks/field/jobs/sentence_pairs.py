"""sentence-transformers' trainer tunes BERT-base on 20,000 pairs with in-batch negatives, for three epochs.

The short version needs 9.97 GiB, with batches of the greatest length.
"""

# /// field
# command = "python sentence_pairs.py"
# gpu = "rtx3090"
# verdict = "fits"
# need = [9.5, 11]
# short = "--pairs 192 --epochs 1 --evaluate-every 3"
# small = "--pairs 128 --epochs 1 --evaluate-every 2 --tiny"
# ///

import argparse

from datasets import Dataset
from made_up import TINY, text, tokenizer
from sentence_transformers import SentenceTransformer, SentenceTransformerTrainer, SentenceTransformerTrainingArguments
from sentence_transformers.sentence_transformer.evaluation import TripletEvaluator
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
from transformers import BertConfig, BertModel, EarlyStoppingCallback

parser = argparse.ArgumentParser()
parser.add_argument("--pairs", type=int, default=20_000)
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--evaluate-every", type=int, default=200)
parser.add_argument("--tiny", action="store_true")
args = parser.parse_args()


def pairs(count):
    """Many passages are cut at the model's limit, so nearly every batch has that length."""
    return Dataset.from_list([{"question": text(16, 24), "passage": text(40, 240)} for _ in range(count)])


if args.tiny:
    BertModel(BertConfig(**TINY)).save_pretrained("bert")
else:
    BertConfig().save_pretrained("bert")  # a simulation needs no weights
tokenizer().save_pretrained("bert")
model = SentenceTransformer("bert")
model.max_seq_length = 192
validation = pairs(128)
questions, passages = list(validation["question"]), list(validation["passage"])
settings = SentenceTransformerTrainingArguments(
    "run",
    num_train_epochs=args.epochs,
    per_device_train_batch_size=64,
    per_device_eval_batch_size=64,
    batch_sampler="no_duplicates",
    eval_strategy="steps",
    eval_steps=args.evaluate_every,
    save_steps=args.evaluate_every,
    save_total_limit=2,
    load_best_model_at_end=True,
    logging_steps=50,
    report_to="tensorboard",
)
SentenceTransformerTrainer(
    model,
    settings,
    train_dataset=pairs(args.pairs),
    eval_dataset=validation,
    loss=MultipleNegativesRankingLoss(model),
    evaluator=TripletEvaluator(questions, passages, passages[::-1]),
    callbacks=[EarlyStoppingCallback(3)],
).train()
