//! Rebuilds the library when the data embedded in it changes.

fn main() {
    for path in ["suites", "fixtures", "exclusions.yaml"] {
        println!("cargo::rerun-if-changed={path}");
    }
}
