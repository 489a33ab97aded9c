"""What makes the blocks fast on a CPU. None of it changes what they compute."""
