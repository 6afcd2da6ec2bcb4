"""Export a network as C, and compile it into a program that needs only libm."""

import subprocess
from pathlib import Path

import pendulum

MAIN_SOURCE = """
#include <stdio.h>
#include "dynamics.c"

int main(void)
{
    float state[dynamics_n_inputs] = {0.5f, -1.0f}, acceleration[dynamics_n_outputs];
    dynamics_predict(state, acceleration);
    printf("%f", acceleration[0]);
}
"""

net = pendulum.train_network()
net.to_c("dynamics.c", name="dynamics")
Path("main.c").write_text(MAIN_SOURCE)
subprocess.run(["cc", "-std=c99", "-O2", "main.c", "-o", "main", "-lm"], check=True)

acceleration = float(subprocess.check_output("./main"))
print(f"acceleration: {acceleration}")
assert abs(acceleration - net.predict([0.5, -1.0])[0]) < 1e-4
