"""From a config to a trained model: the network, the train step and the loop around it."""
