//! Readers for the logs of nccl-tests and DeepEP.
