/* The model in models/preemption.toml, written for Spin from the description in docs/reference.md.
 *
 * A request is its prompt, max_tokens, length and computed count. Under first come, first served, the open
 * requests form one queue in order of arrival, of which the first `running` run. Without a prefix cache blocks
 * have no identity: a running request holds just enough for what it has computed.
 *
 * Each transition is one d_step from one control point, so Spin's states are exactly the model's. */

#define BLOCK 2
#define LENGTH 6
#define BUDGET 3
#define SEATS 2
#define REQUESTS 3
#ifndef USABLE
#define USABLE 3
#endif
#define BLOCKS(tokens) (((tokens) + BLOCK - 1) / BLOCK)
#define MIN(a, b) ((a) < (b) -> (a) : (b))

byte prompt[REQUESTS], wanted[REQUESTS], length[REQUESTS], computed[REQUESTS];
bool has_run[REQUESTS];  /* the monitor of `fairness` tells a preempted request from a new one */
byte arrived, queued, running;
bool untold;  /* the worker has yet to hear of an ending */

hidden byte i, j, spare, budget, count, scheduled, preempted, stop;

inline arrive(tokens, outputs) {
    prompt[queued] = tokens; length[queued] = tokens; wanted[queued] = outputs;
    queued++; arrived++
}

inline give(tokens) {
    spare = spare + BLOCKS(computed[i]) - BLOCKS(computed[i] + tokens);
    computed[i] = computed[i] + tokens;
    budget = budget - tokens;
    scheduled++
}

inline step() {
    spare = USABLE; budget = BUDGET; scheduled = 0; preempted = 0; untold = false;
    for (i : 0 .. REQUESTS - 1) { spare = spare - BLOCKS(computed[i]) };

    i = 0;
    do
    :: i < running && budget > 0 ->
        count = MIN(length[i] - computed[i], budget);
        if
        :: BLOCKS(computed[i] + count) - BLOCKS(computed[i]) <= spare -> give(count); i++
        :: else ->
            running--; preempted = 1;
            spare = spare + BLOCKS(computed[running]);
            computed[running] = 0
        fi
    :: else -> break
    od;

    stop = preempted;
    do
    :: !stop && running < queued && running < SEATS && budget > 0 ->
        i = running;
        count = MIN(length[i], budget);
        if
        :: BLOCKS(count) <= spare -> give(count); has_run[i] = true; running++
        :: else -> stop = 1
        fi
    :: else -> break
    od;
    assert(scheduled > 0 || queued == 0);

    i = 0;
    do
    :: i < running ->
        if :: computed[i] == length[i] -> length[i]++ :: else -> skip fi;
        if
        :: length[i] == MIN(prompt[i] + wanted[i], LENGTH) ->
            queued--; running--; untold = true;
            for (j : i .. REQUESTS - 2) {
                prompt[j] = prompt[j + 1]; wanted[j] = wanted[j + 1];
                length[j] = length[j + 1]; computed[j] = computed[j + 1]; has_run[j] = has_run[j + 1]
            };
            prompt[j] = 0; wanted[j] = 0; length[j] = 0; computed[j] = 0; has_run[j] = false
        :: else -> i++
        fi
    :: else -> break
    od;
    skip
}

active proctype engine() {
end:
    do
    :: d_step { arrived < REQUESTS -> arrive(1, 1) }
    :: d_step { arrived < REQUESTS -> arrive(1, 3) }
    :: d_step { arrived < REQUESTS -> arrive(4, 1) }
    :: d_step { arrived < REQUESTS -> arrive(4, 3) }
    :: d_step { queued > 0 || untold -> step() }
    od
}
