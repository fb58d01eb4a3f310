//! Ranks under Open MPI, torchrun and Slurm.

use crate::support::slurm::Slurm;
use crate::support::{Ran, Sandbox, eventually};

crate::trials! {
    ["mpirun"] => under_mpirun;
    ["mpirun", "mpicc"] => an_mpi_program_works_through_the_wrapper;
    ["torchrun?"] => under_torchrun;
    ["root", "namespaces", "munged", "slurmctld", "slurmd", "srun", "mpirun"] => in_a_slurm_job;
}

const SUITE: &str = r#"
defaults: {kind: ranks, ranks: 4, launcher: "{{vars.under}}"}
tests:
- {name: skips, command: [sh, -c, 'test $RANK = 2 && exit 61; exec sleep 600']}
- {name: fails, command: [sh, -c, 'test $RANK = 1 && exit 7; exec sleep 600']}
- {name: prints, command: [sh, -c, 'printf "%s" "$RANK/$WORLD_SIZE $0"', '$$ ${local_rank} é']}
- name: killed
  ranks: 10
  command: fabrun worker --steps 0 --delay 5ms
  faults: {action: kill, random: 3, on_output: has joined}
  expect: no_deadlock
"#;

fn check(sandbox: &Sandbox, launcher: &str, run: impl Fn(&str) -> Ran) {
    run(&format!("run --embedded --exact ranks::all_reduce::verified[{launcher}]")).exits(0).ends("passed", "");
    sandbox.write("suites/s.yaml", SUITE);
    let ran = run(&format!("run --all -j 1 --set under={launcher}")).exits(1);
    assert_eq!(ran.outcomes(), ["skipped", "failed", "passed", "passed"], "{}", ran.stdout);
    assert_eq!(
        (&ran.cases()[1]["reason"], ran.output(2, 3)),
        (&"rank 1: exit 7 (E2BIG)".into(), "3/4 $$ ${local_rank} é")
    );
    eventually("all processes end", || sandbox.survivors().is_empty());
}

fn under_mpirun() {
    let sandbox = Sandbox::new();
    check(&sandbox, "mpirun", |arguments| sandbox.start(arguments).finish());
}

fn under_torchrun() {
    let sandbox = Sandbox::new();
    check(&sandbox, "torchrun", |arguments| sandbox.start(arguments).finish());
}

fn an_mpi_program_works_through_the_wrapper() {
    let sandbox = Sandbox::with_test("ranks: 3, launcher: mpirun, command: ./sum, expect_output: ^sum 3$");
    let source = r#"#include <mpi.h>
        #include <stdio.h>
        int main(void) {
            int rank, sum;
            MPI_Init(0, 0);
            MPI_Comm_rank(MPI_COMM_WORLD, &rank);
            MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
            printf("sum %d\n", sum);
            return MPI_Finalize();
        }"#;
    sandbox.write("sum.c", source);
    crate::support::succeed(sandbox.tool("mpicc").args(["sum.c", "-o", "sum"]));
    sandbox.run("--env OMPI_MCA_btl=self,vader").exits(0).ends("passed", "");
}

fn in_a_slurm_job() {
    let mut sandbox = Sandbox::new();
    let slurm = Slurm::start(&mut sandbox, 2);
    let ran = slurm.in_job(&sandbox, "run -k tcp-pingpong -m probe").finish().exits(0).ends("passed", "");
    assert_eq!([&ran.process(0, 0)["host"], &ran.process(0, 1)["host"]], ["n1", "n2"]);
    sandbox.program("fabrun", r#"exec "$EXE" "$@""#);
    let example = format!("sbatch --wait {}/fixtures/ci/slurm.sbatch -m 'probe and smoke'", crate::support::REPOSITORY);
    crate::support::succeed(&mut slurm.client(&sandbox, &example));
    sandbox.fabrun("merge results/0 results/1 results/2 results/3").exits(0).says("4 passed");
    for launcher in ["builtin", "srun", "mpirun"] {
        check(&sandbox, launcher, |arguments| slurm.in_job(&sandbox, arguments).finish());
    }
}
