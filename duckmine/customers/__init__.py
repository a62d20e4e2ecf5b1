"""What customers are worth: from their purchases to the models of buying and spending."""
