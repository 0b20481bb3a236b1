//! Generates the protocol's Rust code, without `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(["runner.proto"], ["proto"])?;
    let as_json = "#[derive(serde::Serialize, serde::Deserialize)] #[serde(default)]";
    tonic_prost_build::configure()
        .message_attribute(".nigari.runner.v1.Trace", as_json)
        .message_attribute(".nigari.runner.v1.Creation", as_json)
        .compile_fds(descriptors)?;
    Ok(())
}
