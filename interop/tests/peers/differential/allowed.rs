use mcp_test_support::Value;
pub fn leave_out(_both: &mut [Value; 2]) {}
