"""From a Prompt to a Measure: text, tool schemas, images and PDFs, counted locally."""

from tokensvc.counting.measure import Block, FragmentMeasure, Measure
from tokensvc.counting.meter import load_tokenizer, measure, measure_message, measure_text

__all__ = ["Block", "FragmentMeasure", "Measure", "load_tokenizer", "measure", "measure_message", "measure_text"]
