//! libfabric's own utilities.

use crate::support::Sandbox;

crate::trials! {
    ["fi_info", "fi_pingpong"] => what_a_provider_lacks_is_skipped, a_required_provider_is_looked_up;
}

fn what_a_provider_lacks_is_skipped() {
    let ran = Sandbox::new().start("run -m libfabric --provider tcp").finish().exits(0);
    let case = |id: &str| ran.cases().iter().find(|case| case["id"] == format!("fabric::utilities::{id}")).unwrap();
    for id in ["info[tcp-msg]", "pingpong[tcp-msg-msg]", "pingpong[tcp-rdm-tagged]"] {
        assert_eq!(case(id)["outcome"], "passed");
    }
    for id in ["info[tcp-dgram]", "pingpong[tcp-dgram-msg]"] {
        assert_eq!(case(id)["reason"], "ENODATA");
    }
}

fn a_required_provider_is_looked_up() {
    let sandbox = Sandbox::with_test("params: {p: [tcp, nosuch]}, command: 'true', requires: {provider: '{{p}}'}");
    assert_eq!(sandbox.run("").exits(0).says("no nosuch provider").outcomes(), ["passed", "skipped"]);
}
