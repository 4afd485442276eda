#ifndef CONFIG_H
#define CONFIG_H

#define DECIMALS 3

#endif
