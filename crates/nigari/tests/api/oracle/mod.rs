//! Runs each module twice, with the bare engine and through Nigari, and compares the results.
