"""Which device a script's model, batches and Trainer are on."""
