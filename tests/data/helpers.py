import os
import subprocess

import numpy as np
import pytest
import soundfile


def tone(seconds=0.5, rate=16000, frequency=440.0):
    return (0.5 * np.sin(2 * np.pi * frequency * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def noise(seconds=0.5, rate=16000, seed=0):
    return np.random.default_rng(seed).uniform(-0.5, 0.5, round(seconds * rate)).astype(np.float32)


def write_audio(path, samples=None, rate=16000):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, tone(rate=rate) if samples is None else samples, rate)
    return str(path)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def pitch(samples, rate):
    return np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples)


def peer_python(*modules):
    python = os.environ.get("HIGHBEAM_RETURNN_PYTHON")
    if not python:
        pytest.skip("needs RETURNN: set HIGHBEAM_RETURNN_PYTHON to a Python that has it")
    check = f"import importlib.util as u; exit(not all(map(u.find_spec, {modules!r})))"
    if subprocess.run([python, "-c", check]).returncode:
        pytest.skip(f"needs {' and '.join(modules)} in HIGHBEAM_RETURNN_PYTHON")
    return python
