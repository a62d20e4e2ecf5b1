"""What only gradient boosting needs: binned rows, the fit, and scores."""
