"""Launchers that measure how vectors steer a pretrained model, here and in other tools."""
