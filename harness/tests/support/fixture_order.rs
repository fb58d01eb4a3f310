//! The order of set-ups and tear-downs across scopes, with a failure, a timeout and an interrupt.

use super::Sandbox;

pub fn check(sandbox: &Sandbox, flags: &str) {
    let fixture = |name: &str, keys: &str| {
        format!(
            "  {name}: {{{keys}, setup: [sh, -c, 'echo +{name} >> order'], teardown: [sh, -c, 'echo -{name} >> order']}}\n"
        )
    };
    let all = [
        fixture("inner", "needs: [outer, suite]"),
        fixture("outer", "scope: case"),
        fixture("suite", "scope: suite, needs: host"),
        fixture("host", "scope: host"),
        fixture("run", "scope: run, autouse: true"),
    ];
    sandbox.write("fixtures/f.yaml", format!("fixtures:\n{}", all.concat()));
    sandbox.write(
        "suites/a.yaml",
        "defaults: {fixtures: inner}\ntests:\n- {name: fails, command: 'false'}\n- {name: hangs, command: sleep 600, timeout: 0.2}",
    );
    sandbox.write("suites/b.yaml", "tests:\n- {name: cut, fixtures: inner, command: [sh, -c, 'touch started; sleep 600']}\n- {name: never, command: 'true'}");
    let runner = sandbox.start(&format!("run --all -j 1 {flags}"));
    sandbox.wait_for("started");
    runner.signal(nix::sys::signal::Signal::SIGINT);
    assert_eq!(runner.finish().exits(130).outcomes(), ["failed", "failed", "not_run", "not_run"]);
    let case = "+outer +inner -inner -outer";
    let expected = format!("+run +host +suite {case} {case} -suite +suite {case} -suite -host -run ");
    assert_eq!(sandbox.read("order").replace('\n', " "), expected);
}
