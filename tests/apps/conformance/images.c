// SPDX-License-Identifier: MIT
/* Embeds the compiled forms of kernels.cu, which the assembler finds on its include path. */

#define EMBED(symbol, file)                                                                        \
	__asm__(".pushsection .rodata\n"                                                           \
		".balign 16\n"                                                                     \
		".global " #symbol "\n" #symbol ":\n"                                              \
		".incbin \"" file "\"\n"                                                           \
		".byte 0\n"                                                                        \
		".popsection")

EMBED(image_ptx, "kernels.ptx");
EMBED(image_plain, "kernels-none.fatbin");
EMBED(image_zstd, "kernels-size.fatbin");
EMBED(image_lz4, "kernels-speed.fatbin");
EMBED(image_graph_kernels, "graph_kernels.fatbin");
