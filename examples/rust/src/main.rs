//! Learns how fast volatility fades. It has its own arguments, log and folder, as any trainer does.
//!
//!     trainer BARS.csv EPOCHS RATE

use std::{env, error::Error, fs};

/// The mean squared error of forecasting each move's size, and its slope in `memory`.
fn error(sizes: &[f64], memory: f64) -> (f64, f64) {
    let (mut forecast, mut change, mut loss, mut slope) = (sizes[0], 0.0, 0.0, 0.0);
    for size in sizes {
        loss += (forecast - size).powi(2);
        slope += 2.0 * (forecast - size) * change;
        change = memory * change + forecast - size;
        forecast = memory * forecast + (1.0 - memory) * size;
    }
    (loss / sizes.len() as f64, slope / loss)
}

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = env::args().collect();
    let text = fs::read_to_string(&args[1])?;
    let (epochs, rate): (u32, f64) = (args[2].parse()?, args[3].parse()?);
    let rows = text.lines().skip(1).filter_map(|row| row.split(',').nth(4));
    let closes = rows.map(str::parse).collect::<Result<Vec<f64>, _>>()?;
    let sizes: Vec<f64> = closes.windows(2).map(|pair| 1e4 * (pair[1] / pair[0]).ln().abs()).collect();
    let (train, validation) = sizes.split_at(sizes.len() * 4 / 5);

    let (mut memory, mut best) = (0.5, f64::INFINITY);
    fs::create_dir_all("saved")?;
    for epoch in 1..=epochs {
        memory = (memory - rate * error(train, memory).1).clamp(0.0, 0.999);
        let loss = error(validation, memory).0;
        eprintln!("INFO epoch {epoch}/{epochs} val_loss={loss:.6}");
        if loss < best {
            best = loss;
            fs::write("saved/memory.txt", memory.to_string())?;
        }
    }
    Ok(())
}
