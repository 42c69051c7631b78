"""The agent coroutine, and the problems, streams and update rules that make up its round."""
