#!/bin/bash
# STAND-IN for HPC-X's script. It leaves a trace, and the Open MPI on PATH does the work.
hpcx_load() {
  touch ~/hpcx-was-loaded
}
