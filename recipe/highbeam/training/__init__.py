"""Training. `highbeam.training.trainer.train` is the entry point; checkpoints and scores load without TensorFlow."""
