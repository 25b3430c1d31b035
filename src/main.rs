//! imgvet says whether a GPU VM image will really do RDMA. Data flows one way: observe, judge, render.

mod check;
mod cli;
mod collect;
mod hw;
mod image;
mod interrupt;
mod model;
mod net;
mod online;
mod probe;
mod report;

fn main() -> std::process::ExitCode {
    cli::main()
}
