"""Runs fits, decodings and scores for many sentences at once.

The `fit` package says what the fit of one sentence computes. This package decides when and where
that work runs, so that the devices stay busy and few programs are compiled. Its choices change
speed, memory and rounding, and never what counts as recovered.

Continuous batching
-------------------
Some fits end after a few evaluations, and others take hundreds. In a fixed batch every row would
wait for the slowest. So the engine keeps a *table* on the device. Each *slot* of the table holds
one sentence's tokens and the state of its fit. A *batch* is gathered from the slots that still need
work, and a fit that stops gives its row of the batch to another. The host drives a table with three
compiled programs:

    queue of sentences --admit--> SEARCHING --search--> CANDIDATE --verify--> DONE (a free slot)
       (on the host)                  ^                     |
                                      +-------verify--------+

- `admit` starts new sentences in free slots.
- `search` evaluates a batch again and again, and refills it from the table as fits stop. A fit that
  has stopped is a *candidate*.
- `verify` decodes a batch of candidates. Each is either done, and its result goes to the host, or
  is sent back to search further.

A *visit* is one turn of the host at a table. The host either admits sentences and runs the search
for up to `Plan.evaluations_per_visit` evaluations, or has candidates decoded. It then reads back a
few counts, from which it chooses the next visit.

A *stream* is a table together with a host thread that drives it. Several streams take sentences
from one queue, so that the devices work for one stream while the host prepares a visit for another.
With several devices, each device works through its own part of every table, unless they split the
model's weights instead.

Shapes
------
XLA compiles a program for each shape of batch, so the engine uses few shapes. A *bucket* is one of
the standard lengths to which sentences are padded. A model may instead allow *packing*, in which
several sentences lie end to end in one sequence, called a *lane*.

The files
---------
Many fits at once, in the order in which to read them:

    engine.py      The entry point, which sets up the tables of a job and yields its results.
    plan.py        `Plan`: the settings of this package, and their defaults on each platform.
    footprint.py   Estimates of a model's memory, from which the plan sizes its batches.
    layout.py      The sizes of the table and of the batches, for the lengths of one job.
    job_memory.py  The memory that a layout needs, and the search for one that fits.
    scheduler.py   The host's loop, which chooses each visit. It computes nothing itself.
    handle.py      The host's handle on one table, which compiles and calls the three programs.
    slots.py       The table and the three programs, as they run on the device.
    packing.py     Sentences laid end to end in lanes, for a model that allows packing.

Work that runs in fixed batches, and needs no table:

    batching.py    `map_batches`, which runs a function of one row over many rows.
    decoding.py    Beam search from many vectors.
    generation.py  Sampling or beam search after prompts.
    scoring.py     Teacher forcing over known texts.
    shared.py      The fit of one vector to many texts.

The `cache` package keeps compiled programs and preconditioners on disk between runs.
"""
