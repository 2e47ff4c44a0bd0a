"""Training, distillation, correction and evaluation of photo models."""
