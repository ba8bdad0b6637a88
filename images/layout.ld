/* Drops the unwind tables of Rust code. The C library keeps its own, as asking for a backtrace would abort without them. */
SECTIONS { /DISCARD/ : { *.rcgu.o(.eh_frame) } } INSERT BEFORE .eh_frame_hdr;
